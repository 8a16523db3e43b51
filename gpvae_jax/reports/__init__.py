"""Drawing and typesetting: plots, tables and the HTML page."""
