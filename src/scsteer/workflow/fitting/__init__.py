"""Making a fit: learning the model and the features, scoring the cells, and annotating."""
