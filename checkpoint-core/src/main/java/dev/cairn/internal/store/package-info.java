/**
 * The state of an id in a store, and the changes to it other than a commit.
 *
 * <p>A store offers only create-if-absent and an unconditional delete, and any process may pause or
 * die between two requests. This table is the argument that a commit and a sweep cannot both win,
 * and nor can a pin and a delete. "Announced" means that a remover's own note is there.
 *
 * <pre>
 * State      Manifest  Mark   Announced  Who may move it, and where to
 * free       no        no     no         a writer places the mark: writing
 * writing    no        write  no         its writer creates the manifest: landed
 *                                        a sweeper announces itself: sweeping
 * sweeping   no        any    yes        that sweeper looks again, and removes it all: free
 *                                        a paused writer's manifest lands: contested
 * landed     yes       write  no         its writer sees no announcement, returns: committed
 *                                        a sweeper announces itself too late: contested
 * contested  yes       write  yes        a sweeper that sees the manifest withdraws: landed
 *                                        one that had looked already removes it all: free
 * committed  yes       no     no         a pinner creates its note and sees no announcement: pinned
 *                                        a deleter announces itself: deleting
 * pinned     yes       no     no         an unpinner removes that note: committed
 * deleting   yes       no     yes        a deleter that sees a pin withdraws: pinned
 *                                        one that sees none removes the manifest: sweeping
 * </pre>
 *
 * <p>In both races, each side first writes its own blob and then looks for the other's, so at least
 * one of them sees the other. A writer that sees an announcement cannot know which way the sweeper
 * went, and reports an unknown commit. Only its author withdraws an announcement, so a slow third
 * process cannot erase it.
 *
 * <p>A removal goes in a fixed order: the manifest, the files, the mark, and last the notes. So
 * whoever finds no announcement, and after that the writer's mark, knows that no file has been
 * removed. If the mark is gone, only the files themselves can tell.
 *
 * <p>A paused rank can write into an id long after it was swept. The sweeper of a run's save
 * therefore first records the id as abandoned, outside its directory.
 */
@NullMarked
package dev.cairn.internal.store;

import org.jspecify.annotations.NullMarked;
