"""A run's `report.html`, with its template."""
