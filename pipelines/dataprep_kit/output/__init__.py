"""An output folder: its manifest, its working state, and the commit that makes it whole."""
