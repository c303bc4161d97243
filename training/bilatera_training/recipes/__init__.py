"""How each model is trained and exported."""
