"""Results as pages for people, which a terminal and Jupyter both show. Nothing here evaluates."""
