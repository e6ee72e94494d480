"""Views of memory, pools of it, and its exchange with other libraries."""
