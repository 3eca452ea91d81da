"""Shows trees and results."""
