"""Plain data, and its JSON: what every other part of fusionlab speaks."""
