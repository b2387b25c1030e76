"""How fast the service is. docs/performance.md gives the method and the figures."""
