"""What people say about groups: labels, comments and blind rankings, and how far graders agree with them."""
