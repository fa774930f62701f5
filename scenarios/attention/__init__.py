"""What the attention scenarios share: problems, lengths, paging, inputs, reference and work."""
