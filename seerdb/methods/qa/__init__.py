"""Question answering: the method, its settings, its judge and its mirror control."""
