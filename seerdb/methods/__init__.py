"""Methods: samples and earlier results in, requests out."""
