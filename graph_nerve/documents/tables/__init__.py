"""Reading CSV, Excel and JSON Lines tables, and writing a workbook of results."""
