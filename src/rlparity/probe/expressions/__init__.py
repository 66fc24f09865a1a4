"""Records what each expression of the user's code computes, and from what, so that an origin can be found."""
