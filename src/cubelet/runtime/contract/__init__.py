"""What a back end implements, and the client that launches go through."""
