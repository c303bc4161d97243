"""What a result looks like outside the program: JSON, CSV, HTML and maps."""
