"""Making a result: running edits over the cells, and the tables, layers and stores that follow."""
