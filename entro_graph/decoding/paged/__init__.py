"""The default decoder: one batched forward pass over a shared, paged KV cache."""
