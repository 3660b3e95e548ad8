"""The clusters that jobs run on, and the collector on their scheduler."""
