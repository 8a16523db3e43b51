"""The column predictor: each cell of a row from its other cells, for imputation and anomalies.

A VAE is trained for the likelihood of whole rows, and its code absorbs a wrong cell. Networks that
are trained to predict cells impute better, and their errors rank anomalies better.
"""
