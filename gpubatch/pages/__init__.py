"""HTML for the dashboard and the report."""
