"""What algorithms of several families are made from."""
