"""The REST clients, `Client` and `AsyncClient`. Import the public names from `handrail` itself."""
