"""Names and CF conventions, resolved to plain axes and dimensions."""
