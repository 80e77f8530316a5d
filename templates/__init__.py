"""Every sentence, layout and style that a reader sees."""
