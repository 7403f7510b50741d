"""Groups of rollouts, and the page that compares them."""
