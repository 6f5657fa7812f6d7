"""Tables and plots over the views."""
