"""Records to pages and pictures. Nothing here needs torch."""
