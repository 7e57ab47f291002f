"""The steps that the verbs share, from a checked object to the entries that they store."""
