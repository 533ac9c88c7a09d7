"""Pictures made of characters. Nothing here knows of widgets or of the workspace."""
