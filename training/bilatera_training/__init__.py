"""Makes the models that `bilatera` serves."""
