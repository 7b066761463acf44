"""The closed forms in chapter 3 of Jarrett's 2015 thesis. Numbers in brackets are its equations."""
