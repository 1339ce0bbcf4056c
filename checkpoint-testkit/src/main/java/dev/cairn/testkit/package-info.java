/** For testing training code against Cairn, and for holding a backend to Cairn's contract. */
@NullMarked
package dev.cairn.testkit;

import org.jspecify.annotations.NullMarked;
