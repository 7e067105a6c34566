"""Vector search beside ScaNN, FAISS and Lance."""
