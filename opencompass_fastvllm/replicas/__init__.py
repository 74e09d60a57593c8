"""Local, Ray and server engines behind the one protocol that the pool uses."""
