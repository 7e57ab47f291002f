"""The sparse autoencoder, its training, and other projects' file formats."""
