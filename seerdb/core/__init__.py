"""Values shared by every layer. It imports nothing else of seerdb."""
