/* SO_PEERCRED works only for Unix sockets, so this looks the peer up through sock_diag(7). */
#include "peer.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <unistd.h>

uid_t get_peer_uid(int socket_fd) {
    struct sockaddr_in local = {}, peer = {};
    if (getsockname(socket_fd, (struct sockaddr *)&local, &(socklen_t){sizeof local}) != 0 ||
        getpeername(socket_fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}) != 0)
        return (uid_t)-1;
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {
        {.nlmsg_len = sizeof request,
         .nlmsg_type = SOCK_DIAG_BY_FAMILY,
         .nlmsg_flags = NLM_F_REQUEST},
        {.sdiag_family = AF_INET,
         .sdiag_protocol = IPPROTO_TCP,
         .id = {.idiag_sport = peer.sin_port,
                .idiag_dport = local.sin_port,
                .idiag_src = {peer.sin_addr.s_addr},
                .idiag_dst = {local.sin_addr.s_addr},
                .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}},
    };
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } response;
    int netlink_fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (netlink_fd < 0)
        return (uid_t)-1;
    /* The kernel replies during send. A closed socket has no inode, and reports uid 0. */
    bool has_owner =
        send(netlink_fd, &request, sizeof request, 0) == sizeof request &&
        recv(netlink_fd, &response, sizeof response, MSG_DONTWAIT) == sizeof response &&
        response.header.nlmsg_type == SOCK_DIAG_BY_FAMILY && response.body.idiag_inode;
    close(netlink_fd);
    return has_owner ? response.body.idiag_uid : (uid_t)-1;
}
