"""How SEER's runs are shown."""
