"""Blinded human audits: cards and sheets out, labels back in."""
