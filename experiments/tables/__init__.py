"""The benchmark on tables: imputation, anomalies, sparse counts and curved data."""
