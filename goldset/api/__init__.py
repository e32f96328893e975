"""The JSON API. A route parses the request, makes one workspace call and returns the result."""
