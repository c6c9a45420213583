"""How much to order, from the distribution of demand over the lead time and the review period."""
