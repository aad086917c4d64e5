"""What a run keeps on disk: its folder, its state, and what tells that its data has changed."""
