"""The compiled pieces of the task likelihood. `likelihood` explains and joins them."""
