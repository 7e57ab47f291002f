"""All that knows AnnData: finding counts, matching genes, making batches, storing results."""
