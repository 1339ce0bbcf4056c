/**
 * Programs that tests compile on their own, one file each, and run in another JVM. They stand for
 * users' code, so they keep to the API of the first release.
 */
package dev.cairn.release.programs;
