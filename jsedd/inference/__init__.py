"""A trained model, ready to sample and to bound the likelihood of text."""
