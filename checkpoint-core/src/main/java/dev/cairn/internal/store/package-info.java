/** The state of an id in a store, and the changes to it other than a commit. */
@NullMarked
package dev.cairn.internal.store;

import org.jspecify.annotations.NullMarked;
