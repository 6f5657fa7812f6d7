"""How RECAP's runs are shown."""
