"""What goes into a model request, in the form that each API takes."""
