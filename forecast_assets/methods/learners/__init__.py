"""The trees and networks that learn from a whole panel, and the `global` model that is made of them."""
