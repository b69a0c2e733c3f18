/* Preloaded, it puts the wall clock SKEW seconds ahead. Time namespaces cannot move that clock. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <semaphore.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
    int failed = syscall(SYS_clock_gettime, clock, now);
    if (!failed && clock == CLOCK_REALTIME) now->tv_sec += SKEW;
    return failed;
}

/* Python before 3.11 waits for a lock until a time on the wall clock. */
int sem_timedwait(sem_t *semaphore, const struct timespec *until) {
    int (*real)(sem_t *, const struct timespec *) = dlsym(RTLD_NEXT, "sem_timedwait");
    return real(semaphore, &(struct timespec){until->tv_sec - SKEW, until->tv_nsec});
}
