"""What all layers use: dtypes, layouts, storage, deferred numbers, trees and this thread's modes."""
